"""From a rule's conflicts back to the line at fault.

`search` is the way in. `slicing` follows an axis or a dtype back through the trace, the modules
named after a kind of conflict gather evidence along such slices, and `evidence` ranks it.
"""
