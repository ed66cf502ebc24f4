"""Work that is a call rather than a loop nest: matrix products, LAPACK, sorting."""
