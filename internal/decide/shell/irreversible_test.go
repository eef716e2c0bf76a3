package shell

import (
	"fmt"
	"testing"
)

func TestWhatACommandDestroysForGood(t *testing.T) {
	for want, commands := range map[string][]string{
		"[git_history]": {
			"git push -f", "git -C app push origin :old", "git push origin +main", "git branch -D old", "git reset --hard",
			"sudo git stash drop", "rm -rf /srv/app/.git", "git filter-repo --path x", "ssh web 'cd app && git reset --hard'",
		},
		"[database]": {
			`psql -c "DROP TABLE users"`, "echo 'delete from users' | mysql", "dropdb app", "redis-cli -n 2 FLUSHALL", "rails db:drop",
			`mysql -e 'update t set a = 1'`, "psql <<END\ntruncate t;\nEND", `mongosh --eval 'db.users.drop()'`, "npx prisma migrate reset",
			`docker exec -it postgres psql -c "drop database app"`, "kubectl exec mysql -- redis-cli flushdb", "python manage.py flush",
			`ssh -o 'User x' db "psql -c 'truncate t'"`, `unheard-of --command "DROP TABLE t"`, "mysqladmin drop app",
		},
		"[http_delete]": {
			"curl -sX DELETE https://api.example.com/users/1", "http DELETE api.example.com/users/1", "gh api -X DELETE repos/a/b",
			"curl -XPOST localhost:9200/logs/_delete_by_query",
		},
		"[cloud]": {
			"terraform destroy", "terraform apply -destroy", "aws ec2 terminate-instances", "aws s3 rb s3://bucket",
			"aws logs delete-log-group", "gcloud run services delete web", "az group delete -n prod", "aws s3 sync . s3://b --delete",
		},
		"[cluster]":   {"kubectl -n prod delete pod web", "helm uninstall web", "timeout 9 kubectl delete namespace prod"},
		"[container]": {"docker volume rm data", "docker system prune -af", "docker compose down -v"},
		"[storage]":   {"ssh web rm -rf /var/data", "rclone sync a b:c", "rsync -a --delete . web:/srv", "gsutil -m rm -r gs://a"},
		"[secrets]":   {"vault kv destroy secret/a", "op item delete login"},
		"[backup]":    {"restic forget --keep-last 1", "borg prune repo"},
		"[resource]": {
			"npm unpublish app", "gh repo delete a/b", "kafka-topics.sh --delete --topic a", "newtool queues purge jobs",
			"newtool deleteIndex a", "rabbitmqctl delete_queue a", "npm run db:reset",
		},
		"[]": {
			"git push", "git push -u origin fix-delete", "git commit -m 'drop table'", "git stash", "git push --dry-run -f", "git push -nf",
			`psql -c "select 1"`, `psql -c "select 'a; drop table t'"`, `psql -c "explain delete from t"`, `psql -c "update t set a = 1 where b"`,
			"kubectl delete pod web --dry-run=client", "kubectl auth can-i delete pods", "kubectl delete -h", "kubectl logs delete-job",
			"terraform destroy --help", "terraform plan -destroy", "aws s3 rm s3://b --dryrun", "aws s3api list-delete-markers", "aws s3 rm help",
			"npm rm left-pad", "grep -r delete .", "curl https://api.example.com/delete", "rm -rf old", "python3 scripts/delete.py",
			"gh issue create --title delete", "docker run --rm alpine ls", "docker compose down", "ssh web uptime", "rsync -a --delete a b",
			"find . -delete", "redis-cli get key", "newtool cache clear", "make clean", "echo 'drop table t'", "ssh web rm -rf /tmp/build",
		},
	} {
		for _, command := range commands {
			if got := fmt.Sprint(Analyze(Command{Text: command, Dir: "/app", Home: "/home/me"}).Irreversible); got != want {
				t.Errorf("%s: got %s, want %s", command, got, want)
			}
		}
	}
}
