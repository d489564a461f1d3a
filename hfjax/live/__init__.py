"""The capture loop and its sources: a USRP, a sound card and a pipe."""
