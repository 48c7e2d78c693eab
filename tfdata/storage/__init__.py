"""Where bytes are kept: paths, handles, remote stores, compression, atomic files, locks and sidecars."""
