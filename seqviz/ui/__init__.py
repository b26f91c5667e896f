"""The Streamlit side of the app. Page scripts only arrange what this package gives them."""
