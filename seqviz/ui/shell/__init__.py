"""What surrounds every page: the menu, the sidebar, the heading, and the tie to the browser's tab."""
