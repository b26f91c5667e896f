"""The words of a batch: its text, its chat template and its turns."""
