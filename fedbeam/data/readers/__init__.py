"""One reader for each kind of file in which Raymobtime circulates, and the rules that join them into Samples."""
