"""The processes that `rankscope run` starts.

Nothing here starts a thread, or imports a library that does: signals must reach `wait_for_job`.
"""
