"""Does every sample come once? Counting a run's samples by their content, over its ranks and its resumptions.

A scan writes each sample's hash to a `SampleLog` (log.py), and at its end may look for the rows of a source dataset
among them (source.py). Nothing is judged until the logs of all ranks are together (counting.py), so no rank ever waits
for another. docs/reference/runs.md describes the findings.
"""
