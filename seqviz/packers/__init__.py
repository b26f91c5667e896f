"""One module or package per packing system. Each has a `Schema` and `pack(spec, context)`."""
