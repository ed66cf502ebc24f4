"""Internal: what every layer needs: errors, types, the forms of arguments, guards, and care around `fork`."""

import time

IMPORTED_AT = time.time()  # source files that change later may differ from the code that runs
