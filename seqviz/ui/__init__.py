"""The Streamlit app. The scripts app.py and pages/*.py only arrange what this package gives them.

`views` draws the pages out of `widgets`, `shell` surrounds every page, and `state` holds a browser tab's work.
Streamlit runs a page's script again from the top after every interaction, so a function that "draws" is called often.
"""
