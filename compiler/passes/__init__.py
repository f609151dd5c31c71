"""The passes over the model graph. `pipeline.py` lists them in order."""
