"""Open Cosmos's inference requests, datasets and model files by generating an ordinary seqviz config from them.

`entries` reads the files that hold samples, and `models` the files that hold settings. `origin` combines them into a
config, `imported` packs that config, and `explaining` tells the user where each of its values came from.
docs/reference/importing.md lists the keys that are read.
"""
