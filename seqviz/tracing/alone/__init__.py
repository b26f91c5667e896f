"""Packed equals alone: a sample must get the same result in its batch as by itself and without padding.

1. `forms.py` cuts each sample out of the batch's tensors, and makes a copy of the batch with more padding.
2. `passes.py` runs the user's function on such a form, and keeps what each module gave for each token. Meanwhile
   `steadying.py` turns dropout off and sends each token to the same experts.
3. `comparing.py` finds the differences, and measures how large rounding alone would make them.
4. `losses.py` does the same for the loss, and `generating.py` adds cached generation as one more form.
"""
