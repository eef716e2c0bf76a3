package devicelink

import (
	"context"
	"net"

	"github.com/coder/websocket"
)

// WebSocketConn returns the stream of a link that runs over a WebSocket.
func WebSocketConn(socket *websocket.Conn) net.Conn {
	return webSocketConn{websocket.NetConn(context.Background(), socket, websocket.MessageBinary), socket}
}

type webSocketConn struct {
	net.Conn
	socket *websocket.Conn
}

// Close skips the closing handshake, which would wait for a peer that may be dead.
func (c webSocketConn) Close() error {
	_ = c.socket.CloseNow()
	return c.Conn.Close()
}
