"""A P4Runtime 1.4 server. Section numbers in comments are that specification's."""
