method: fast
