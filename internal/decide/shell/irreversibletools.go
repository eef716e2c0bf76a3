package shell

import (
	"regexp"
	"strings"
	"sync"

	"github.com/remit-exec/remit/policies"
)

// Lists here are separated by spaces.
const (
	destroyingVerbs = "delete del destroy drop purge prune terminate truncate wipe erase forget expire unpublish yank flush flushall " +
		"flushdb rm rmi rb rmr remove reset nuke obliterate teardown deregister decommission clear"
	// keepingVerbs say that the words after them are names, and no subcommands.
	keepingVerbs = "get list ls describe show view help explain can-i create add install new init put set cp test build diff plan " +
		"inspect status history grep find cancel restore undelete enable check validate print simulate"
	// harmlessParts name what can be made again, or what a verb is only about.
	harmlessParts = "cache plugin plugins extension completion alias context label labels tag tags password preview"
	// textOptions take text that is no subcommand.
	textOptions = "--message --title --body --name --description --grep --query --filter --label -l -k --action --event --verb"

	// databaseShells run statements. Their words are the names of databases.
	databaseShells = "psql pgcli mysql mycli mariadb sqlite3 sqlcmd mongosh mongo clickhouse-client cqlsh duckdb cypher-shell snowsql " +
		"usql sqlplus redis-cli valkey-cli keydb-cli"
	// carriers run a command somewhere else.
	carriers = "docker podman nerdctl docker-compose kubectl oc lxc incus gcloud fly flyctl heroku vagrant"
	// localTools have destroying words for what can be fetched or built again, or for a setting.
	localTools = "npm pnpm yarn bun pip pip3 pipx uv poetry cargo go gem bundle composer conda mamba micromamba brew port apt apt-get " +
		"aptitude dpkg dnf yum rpm zypper pacman apk snap flatpak nvm pyenv rustup asdf mise dotnet nix nix-env pytest jest vitest " +
		"ip route ifconfig iptables ip6tables nft ufw tc tput tmux screen stty systemctl launchctl defaults xattr gsettings history " +
		"alias bind set trap complete compgen man which whatis type whereis apropos locate update-alternatives ccache svn hg jj rsync " +
		"echo printf find xargs watch time read"
)

// toolKinds holds what the common tools look after. Any other tool's loss is a resource.
var toolKinds = sync.OnceValue(func() map[string]policies.Loss {
	kinds := map[string]policies.Loss{}
	for kind, names := range map[policies.Loss]string{
		policies.LossGitHistory: "bfg",
		policies.LossDatabase: databaseShells + " dropdb dropuser pg_dropcluster pg_restore mysqladmin mariadb-admin mongorestore bq " +
			"cockroach influx etcdctl prisma rails rake manage.py artisan flyway liquibase alembic sequelize knex supabase turso pscale neonctl",
		policies.LossCloud: "aws az gcloud doctl hcloud oci linode-cli scw openstack ibmcloud terraform tofu terragrunt pulumi cdk cdktf " +
			"sam serverless sls heroku fly flyctl vercel netlify wrangler railway firebase",
		policies.LossCluster:   "kubectl oc helm helmfile kind minikube k3d eksctl kops kubeadm argocd flux istioctl nomad skaffold",
		policies.LossContainer: "docker podman nerdctl docker-compose podman-compose crictl ctr buildah lxc incus virsh vagrant multipass",
		policies.LossStorage:   "gsutil mc s3cmd s5cmd azcopy rclone b2 rsync hdfs hadoop zfs zpool btrfs lvremove vgremove pvremove ceph rbd",
		policies.LossSecrets:   "vault bao op bw doppler infisical pass gopass chamber gpg",
		policies.LossBackup:    "restic borg borgmatic kopia duplicity velero pgbackrest barman wal-g tarsnap tmutil",
	} {
		for name := range strings.FieldsSeq(names) {
			kinds[name] = kind
		}
	}
	return kinds
})

// oddSpellings match the arguments with which a tool destroys something, where the general rule would miss them.
var oddSpellings = sync.OnceValue(func() map[string]*regexp.Regexp {
	spellings := map[string]*regexp.Regexp{}
	for names, pattern := range map[string]string{
		"redis-cli valkey-cli keydb-cli":              `(?i)(^| )(flushall|flushdb|del|unlink|swapdb)( |$)`,
		"docker docker-compose podman podman-compose": `(^| )down( .*)? (-v|--volumes|--rmi)( |=|$)`,
		"helm":                  `(^| )(uninstall|un)( |$)`,
		"kubectl oc":            `(^| )(apply .*--prune|replace .*--force)`,
		"terraform tofu":        `^(-chdir=\S+ )?(state push .*-force|apply .*-replace)`,
		"pulumi":                `^down( |$)`,
		"nomad":                 ` -purge`,
		"npm pnpm yarn":         `^unpublish( |$)`,
		"cargo gem":             `^yank( |$)`,
		"rsync":                 `(^| )--del\S* .*[^ /]+:\S*$`,
		"rclone":                `^(sync|cleanup|deletefile|dedupe) `,
		"gsutil":                `(^| )rsync( .*)? -[a-z]*d`,
		"gcloud":                ` --delete-unmatched`,
		"aws":                   ` schedule-key-deletion`,
		"mc":                    `^mirror .*--remove`,
		"zfs":                   `^rollback `,
		"pg_restore":            `(^| )(--clean|-c)( |$)`,
		"artisan":               `^migrate:(fresh|refresh|rollback)`,
		"prisma":                ` --(force-reset|accept-data-loss)`,
		"flyway":                `(^| )clean$`,
		"alembic":               `^downgrade `,
		"virsh":                 `(^| )undefine `,
		"borg":                  `^(compact|recreate) `,
		"gpg":                   `--delete-secret`,
		"vault bao":             `^(secrets|auth) disable |^(lease|token) revoke `,
		"bfg":                   `.`,
		"kafka-consumer-groups": `--reset-offsets .*--execute`,
	} {
		for name := range strings.FieldsSeq(names) {
			spellings[name] = regexp.MustCompile(pattern)
		}
	}
	return spellings
})
