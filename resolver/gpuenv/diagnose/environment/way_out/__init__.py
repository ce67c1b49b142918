"""The one command that makes a working environment with the packages of a broken one."""
