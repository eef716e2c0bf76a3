# METADATA
# title: Which connectors a session gets, and each use of one
# description: |
#   Asked with the phase grant for each connector that the scope has, and with the phase use before
#   a secret is added. A connector that is denied its grant is not there at all.
# schemas:
#   - input: schema.connector
package remit.connector

import data.remit.reach
import data.remit.verdict

# METADATA
# description: Teams add to deny, ask, warn and waive.
# entrypoint: true
decision := verdict.warned(verdict.ruling(deny, _questions, waive, object.get(input, "granted", false)), warn, waive)

# METADATA
# description: The uses that wait for a person. None, until a team adds one.
ask contains question if some question in set()

# A session gets a connector unasked. Only its uses wait.
_questions contains question if {
	input.phase == "use"
	some question in ask
}

# METADATA
# description: What is allowed, but recorded as a warning and alerted about. None, until a team adds one.
warn contains warning if some warning in set()

# METADATA
# description: The codes of the denials to switch off. None, until a team adds one.
waive contains code if some code in set()

deny contains {
	"code": "misplaced_placeholder",
	"message": $"the placeholder is in the header {header}, which carries no credential",
	"hint": "Send it in the header that the service takes its key in, such as Authorization.",
} if {
	some header in input.headers
	regex.match(_not_for_credentials, header)
}

deny contains {
	"code": "other_database",
	"message": $"connector {input.connector.name} is for the database {input.connector.path}",
	"hint": "Another database needs a connector of its own.",
} if {
	not input.connector.path in {"", input.database.name}
	input.database
}

deny contains {
	"code": "request_not_allowed",
	"message": $"connector {input.connector.name} is not for {input.http.method} {input.http.path}",
	"hint": "The connector lists its methods and paths.",
} if {
	input.http
	not reach.permits(input.connector, input.http)
}

deny contains {
	"code": "above_ceiling",
	"message": $"the ceiling for members does not allow {input.connector.host}",
	"hint": "Ask an Owner for a connector, or for a higher ceiling.",
} if {
	input.ceiling
	not reach.entry_within({"host": input.connector.host, "ports": [input.connector.port]}, input.ceiling)
}

# Servers store these, or send them back in forms in which the gate would not know the secret.
_not_for_credentials := concat("|", [
	`^(accept|content|if|sec-websocket-(key|extensions)|x-forwarded)(-|$)`,
	`^(destination|forwarded|from|link|location|origin|range|referer|slug|user-agent|via)$`,
	`^x-(amz|goog|ms)-meta-`,
])
