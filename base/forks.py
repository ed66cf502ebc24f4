"""The lock that is held during late imports and while LLVM works, so that a fork catches neither halfway.

It is apart from its users because a fork that is already waiting ignores hooks registered meanwhile.
"""

import os
import threading

lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
