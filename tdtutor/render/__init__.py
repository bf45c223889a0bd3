"""Records to text and HTML. No torch, no widgets."""
