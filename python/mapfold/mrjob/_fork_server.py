"""The process that forks a worker for each local task. `src/jobs/stream/fork_server.rs` describes its protocol.

It is a fork of the client, so a worker starts with the job's class and modules in memory, wherever they were defined.
Since each task gets a new fork, no task sees the global state that another has left.
"""

import atexit
import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
import tempfile
import time
import warnings
from typing import Any, NoReturn

from ._open_files import flush_before_fork, inherit_files, reopen_files
from ._task import run_task

CLIENT_POLL_MILLISECONDS = 500


def start_fork_server(job_class: Any) -> tuple[int, socket.socket]:
    """Returns the server's PID, and the socket for the engine. The caller must kill the server and wait for it."""
    engine_socket, server_socket = socket.socketpair()
    client_pid = os.getpid()
    for stream in (sys.stdout, sys.stderr):
        if stream and not stream.closed:
            stream.flush()
    output_streams = flush_before_fork(job_class)
    # A notebook's kernel has threads. The child uses none of their state.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        try:
            engine_socket.close()
            # A worker runs only the exit handlers that its task registers.
            atexit._clear()
            _serve_requests(server_socket, job_class, client_pid, inherit_files(output_streams))
        finally:
            os._exit(0)
    server_socket.close()
    return pid, engine_socket


def _serve_requests(requests: socket.socket, job_class: Any, client_pid: int, file_offsets: dict[int, int]) -> None:
    """Forks workers and reports their exit statuses, until the engine or the client exits."""
    gc.freeze()
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # A worker changes its directory, but must still find the client's modules.
    sys.path[:] = [os.path.abspath(entry) if os.path.exists(entry or os.curdir) else entry for entry in sys.path]
    poller = select.poll()
    for source in (requests, wakeup_reader):
        poller.register(source, select.POLLIN)
    task_sockets: dict[int, socket.socket] = {}
    while os.getppid() == client_pid:
        ready = dict(poller.poll(CLIENT_POLL_MILLISECONDS))
        if wakeup_reader.fileno() in ready:
            wakeup_reader.recv(4096)
            _report_exit_statuses(task_sockets)
        if requests.fileno() in ready:
            descriptors = socket.recv_fds(requests, 1, 4)[1]
            if not descriptors:
                return
            task_socket = socket.socket(fileno=descriptors.pop())
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                for inherited in (requests, wakeup_reader, wakeup_writer, *task_sockets.values()):
                    inherited.close()
                reopen_files(file_offsets)
                _run_worker(job_class, task_socket, descriptors)
            task_sockets[pid] = task_socket
            for descriptor in descriptors:
                os.close(descriptor)


def _report_exit_statuses(task_sockets: dict[int, socket.socket]) -> None:
    for pid in list(task_sockets):
        exited_pid, status = os.waitpid(pid, os.WNOHANG)
        if exited_pid:
            with task_sockets.pop(pid) as task_socket, contextlib.suppress(OSError):
                task_socket.sendall(status.to_bytes(4, "little"), socket.MSG_NOSIGNAL)


def _run_worker(job_class: Any, task_socket: socket.socket, descriptors: list[int]) -> NoReturn:
    try:
        for signal_number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)
        task_socket.setblocking(True)
        with task_socket, task_socket.makefile("rb") as file:
            process_group, request = json.loads(file.readline())
        os.setpgid(0, process_group)
        for target, descriptor in enumerate(descriptors):
            os.dup2(descriptor, target)
            os.close(descriptor)
        os.chdir(request["work_directory"])
        environment = dict(request["environment"])
        os.environ.update(environment)
        # These modules have already read their variables.
        tempfile.tempdir = None
        time.tzset()
        sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        run_task(lambda: job_class, json.loads(request["arguments"][0]))
    finally:
        os._exit(1)
