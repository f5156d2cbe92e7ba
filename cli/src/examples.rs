//! What each command's help ends with. A test runs those that end by themselves.

pub const ALL: &str = "\
Examples:
  echo paid | ferrylog send data orders --key order-17
  ferrylog consume data orders --group billing --drain --exec 'cat >> billed'
  ferrylog stats data

STORE is a directory, or the URL of `ferrylog serve`; FERRYLOG_TOKEN has that broker's token.
For `send` and `topic` it may be etcd://HOST:PORT, which means all the brokers that have joined there.
Durations read like 250ms, 5s or 72h, and sizes like 64KiB, 1.5GiB or 65536.";

pub const SEND: &str = r#"Examples:
  ferrylog send data logs app.log --queues 4 --key-regex 'user=(\w+)'
  echo '{"body": "paid", "key": "order-17"}' | ferrylog send data orders --format json --receipts
  tail -f app.log | ferrylog send http://127.0.0.1:7677 logs
  tail -f app.log | ferrylog send etcd://127.0.0.1:2379 logs"#;

pub const READ: &str = "\
Examples:
  ferrylog read data orders --key order-17 --format json
  ferrylog read data orders --from 2026-03-01T12:00:00Z --limit 10
  ferrylog read http://127.0.0.1:7677 orders --follow";

pub const CONSUME: &str = r#"Examples:
  ferrylog consume data orders --group audit --drain
  ferrylog consume data orders --group mail --workers 8 --drain --exec 'echo "$FERRYLOG_KEY: $(cat)"'
  ferrylog consume data orders --group shout --drain --exec 'tr a-z A-Z' --forward loud
  ferrylog consume http://127.0.0.1:7677 orders --group shop --webhook https://example.com/hook
  ferrylog consume data orders --group relay --nats nats://127.0.0.1:4222 --subject shop.orders"#;

pub const STATS: &str = "\
Examples:
  ferrylog stats data --json
  ferrylog stats http://127.0.0.1:7677 --watch";

pub const TOPIC: &str = "\
Examples:
  ferrylog topic create data readings --queues 4 --sync
  ferrylog topic set data readings --max-size 1GiB --when-full drop-oldest --keep-for 7d
  ferrylog topic set data readings --compress
  ferrylog topic compact data readings
  ferrylog topic truncate data orders --queue 0 --before 1 --yes
  ferrylog topic list data
  ferrylog topic delete data readings --yes

Sizes read like 64KiB, 1.5GiB, 10MB or 65536, and durations like 250ms, 5s or 72h. The defaults are
those of a new topic.";

pub const GROUP: &str = "\
Examples:
  ferrylog group list data orders
  ferrylog group seek data orders --group billing --to 2026-03-01T12:00:00Z
  ferrylog group delete data orders --group audit --yes";

pub const DEAD: &str = "\
Examples:
  ferrylog dead list data orders --group billing --format json
  ferrylog dead redrive data orders --group billing --key order-17
  ferrylog dead purge data orders --group billing --yes";

pub const INTEGRITY: &str = "\
Examples:
  ferrylog verify data
  ferrylog backup data data-copy
  ferrylog repair data --yes";

pub const SERVE: &str = "\
Examples:
  ferrylog serve data --config ferrylog.toml
  curl -d paid 'http://127.0.0.1:7677/v1/topics/orders/messages?key=order-17'
  FERRYLOG_TOKEN=$(cat token) ferrylog serve data --listen 0.0.0.0:7677 --tls-cert c.pem --tls-key k.pem
  ferrylog serve data --name a --etcd etcd://127.0.0.1:2379

The broker describes its API at /openapi.json.";

pub const BROKERS: &str = "\
Examples:
  ferrylog brokers etcd://127.0.0.1:2379 --json

FERRYLOG_ETCD_USER and _PASSWORD say who connects; _CA, _CERT and _KEY name the files for TLS.";

pub const COMPLETIONS: &str = "\
Examples:
  ferrylog completions bash > ~/.local/share/bash-completion/completions/ferrylog
  ferrylog completions fish > ~/.config/fish/completions/ferrylog.fish";
