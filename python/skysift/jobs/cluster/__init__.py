"""The jobs of `skysift detect` on dask.distributed. Its modules need the [cluster] extra."""
