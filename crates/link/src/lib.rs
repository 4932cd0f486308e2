//! What the daemons share: connections, the door for commands and the stdio relay.
