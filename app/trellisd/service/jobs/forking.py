"""Starting the template of the job processes, which loads its kernels while the server imports."""

from multiprocessing import forkserver, set_forkserver_preload


def start_template() -> None:
    """Does nothing if this process has one."""
    set_forkserver_preload(["trellisd.service.jobs.template"])
    forkserver.ensure_running()
