"""The lock that is held while LLVM loads or works, so that a fork never catches it halfway.

It is apart from the compiler because a fork that is already waiting ignores hooks registered meanwhile.
"""

import os
import threading

lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
