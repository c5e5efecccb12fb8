"""The RPC and streaming servers, and the state that their clients share."""
