"""What `hub/jupyterhub_config.py` adds to JupyterHub. Linux only."""
