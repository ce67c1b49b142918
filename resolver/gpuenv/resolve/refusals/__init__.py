"""Why a request has no lock, and the nearest requests that have one."""
