"""Lets a process go on working after a program that ran in it has ended."""

import concurrent.futures.process
import concurrent.futures.thread
import threading


def wait_for_threads() -> None:
    """As Python does before it exits."""
    concurrent.futures.thread._python_exit()
    concurrent.futures.process._python_exit()
    while others := [each for each in threading.enumerate() if not each.daemon and each is not threading.main_thread()]:
        others[0].join()
    reopen_executors()


def reopen_executors() -> None:
    """Inductor needs them, also after the program has ended."""
    concurrent.futures.thread._shutdown = concurrent.futures.process._global_shutdown = False
