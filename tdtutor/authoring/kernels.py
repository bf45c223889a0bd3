"""Run a notebook with this very Python, whichever kernels the user has registered."""

import subprocess
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbformat import NotebookNode

from tdtutor.ports import reserve_kernel_ports

CELL_TIMEOUT = 600


def execute(notebook: NotebookNode, folder: Path) -> None:
    """Run every cell in `folder`, and store the outputs in `notebook`."""
    reserve_kernel_ports()
    specs = KernelSpecManager(kernel_dirs=[])
    client = NotebookClient(
        notebook,
        km=AsyncKernelManager(kernel_name="python3", kernel_spec_manager=specs),
        timeout=CELL_TIMEOUT,
        record_timing=False,
        store_widget_state=False,
    )
    client.execute(cwd=str(folder), cleanup_kc=True, stderr=subprocess.DEVNULL)
