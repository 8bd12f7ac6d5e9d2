"""What the tests, the benchmark and the scripts share: real servers, the tap, and its output."""
