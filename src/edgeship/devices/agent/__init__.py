"""The program that runs on a device. It is sent over the connection, and needs only Python 3.8 and NumPy there."""
