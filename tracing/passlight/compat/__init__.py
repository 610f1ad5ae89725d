"""Each private name of ExecuTorch, torch or the OTel SDK that passlight reads."""
