"""The framework under every probe: patching, the stack of steps, observers, and the guard."""
