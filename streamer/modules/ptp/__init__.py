"""PTP: what the linuxptp daemon's log, its metrics and its proxy say, as conditions on a PtpConfig.

The invariant: nothing reads True without current evidence from the node itself.
"""
