"""The figures that are particular to Cosmos: cameras, supertokens and the two attention streams."""
