"""Record every operator's result, and find where two runs part."""
