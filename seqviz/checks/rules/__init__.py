"""The rules that any batch can break, by subject. Every module here is searched for them."""
