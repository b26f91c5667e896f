"""Reading tables of samples, as people save them."""
