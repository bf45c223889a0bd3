"""Every read of a library's private state: its attributes, and the locals of its frames.

When a new release moves something, the change belongs here. An adapter imports no library, since
a value can only be a tensor if torch is already loaded, and it runs none of the user's code.
"""
