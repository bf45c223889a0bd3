"""JupyterHub for a tdtutor workshop on one Linux machine. See docs/hub.md."""

import os
import sys
from functools import partial
from urllib.parse import quote

from tdtutor.errors import UserError
from tdtutor.hub.host import make_ready
from tdtutor.hub.settings import read_settings
from tdtutor.hub.workspaces import before_spawn

c = get_config()  # type: ignore[name-defined]  # noqa: F821

try:
    settings = read_settings(os.environ)
    make_ready(settings)
except UserError as error:
    sys.exit(f"tdtutor: {error}")

# Passwords cross this port in the clear. To serve other machines, put TLS in front.
c.JupyterHub.ip = "127.0.0.1"
c.JupyterHub.db_url = f"sqlite:///{settings.state / 'jupyterhub.sqlite'}"
c.JupyterHub.cookie_secret_file = str(settings.state / "cookie_secret")
c.ConfigurableHTTPProxy.pid_file = str(settings.state / "proxy.pid")
# Logging out frees the memory, and the next login refreshes the workspace.
c.JupyterHub.shutdown_on_logout = True

c.JupyterHub.authenticator_class = "pam"
c.PAMAuthenticator.allowed_groups = {settings.group}
c.PAMAuthenticator.blocked_users = {"root"}
# The group alone decides, not whether someone has logged in before.
c.PAMAuthenticator.allow_existing_users = False
c.PAMAuthenticator.delete_invalid_users = True
# Otherwise the account "Learner1" would be given the server of "learner1".
c.PAMAuthenticator.pam_normalize_username = True

c.JupyterHub.spawner_class = "localprocess"
c.Spawner.pre_spawn_hook = partial(before_spawn, settings)
c.Spawner.cmd = [sys.executable, "-P", "-m", "jupyterhub.singleuser"]
c.Spawner.default_url = f"/lab/tree/{quote(settings.course.start)}"
c.Spawner.disable_user_config = True
c.LocalProcessSpawner.popen_kwargs = {"umask": 0o077}
# A whole room logs in within the same minute.
c.Spawner.http_timeout = 180
# By default each kernel would start a thread for every core.
c.Spawner.environment = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"
)
c.Spawner.args = [
    # Any account on the machine can connect to a kernel's port.
    "--MappingKernelManager.transport_encryption=required",
    f"--MappingKernelManager.cull_idle_timeout={settings.idle_seconds}",
    f"--MappingKernelManager.cull_interval={min(60, settings.idle_seconds or 60)}",
    # An earlier lesson's tab usually stays open.
    "--MappingKernelManager.cull_connected=True",
    "--LabApp.extension_manager=readonly",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
