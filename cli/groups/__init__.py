"""The options and help of each group of commands. A command imports its work only when it runs."""
