"""The lock that cameras hold while they do a stretch of small array operations.

NumPy hands the interpreter to another thread at many such operations. With several cameras, those thread switches
cost as much as the work. Under this lock, the other cameras sleep until the stretch is done.

Never hold it while waiting for the GPU, a network's run, or anything else.
"""

import threading

host_lock = threading.Lock()
