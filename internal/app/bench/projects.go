package bench

import "fmt"

// These workloads are real projects, whose archives projects.sh packs. None of them uses the network.

// projectTurns is the number of samples of a real project.
const projectTurns = 3

func installWorkload(*run) workload {
	return workload{
		name:    "install from pip and npm, and compile",
		archive: "install.tar",
		reset:   "rm -rf project; cp -r /opt/project .",
		line: `cd project
			python3 -m venv v
			v/bin/pip install --quiet --no-cache-dir --no-index --find-links /opt/wheels flask requests
			npm ci --silent --offline --no-audit --no-update-notifier --cache npm
			cp -r node_modules/rxjs/src .
			node_modules/.bin/tsc --target es2020 --module commonjs --moduleResolution node --outDir built src/index.ts`,
		check: `cd project
			v/bin/python -c 'import flask, requests'
			[ "$(node -e 'require("./built").of(6).subscribe(n => console.log(n * 7))')" = 42 ]`,
		copies: 1,
		turns:  projectTurns,
		target: 1.6,
	}
}

// pytestWorkload runs Flask's tests in a fresh checkout, so pytest compiles each test module too.
func pytestWorkload(*run) workload {
	return workload{
		name:    "Flask's pytest suite",
		archive: "pytest.tar",
		setUp: `python3 -m venv --without-pip v
			pip --python v/bin/python install --quiet --no-index --find-links /opt/wheels flask pytest asgiref python-dotenv`,
		reset:  "rm -rf flask; mkdir flask; tar --extract --file /opt/flask.tar.gz --strip-components=1 --directory flask",
		line:   "cd flask; ../v/bin/pytest --quiet",
		want:   " passed",
		copies: 1,
		turns:  projectTurns,
	}
}

// makeWorkload builds Oniguruma, a library for regular expressions, with autoconf, automake and libtool.
func makeWorkload(*run) workload {
	return workload{
		name:    "configure and make Oniguruma",
		archive: "make.tar",
		reset:   "rm -rf oniguruma; cp -a /opt/oniguruma .",
		line:    fmt.Sprintf("cd oniguruma; ./configure --quiet --disable-shared; make --jobs %d >make.log", workCPUs),
		check:   "cd oniguruma; gcc -Isrc sample/simple.c src/.libs/libonig.a; ./a.out 2>&1 | grep 'match at 4'",
		copies:  1,
		turns:   projectTurns,
	}
}

// pgbenchClients is the number of connections, each of which has a process of the server.
const pgbenchClients = 4

// startPostgreSQL turns fsync off. Otherwise the host's side would time the host's disk, for which a sandbox's fsync does not wait.
const startPostgreSQL = `PATH=/opt/postgresql/bin:$PATH
	initdb --no-sync --auth trust data
	pg_ctl start --pgdata data --log log --options '-c fsync=off -c autovacuum=off'
	pgbench --initialize --quiet --scale 4 postgres`

// pgbench runs a fixed number of transactions over TCP, so that its time compares as the others' do.
func pgbench(name, builtin string, perClient int) workload {
	total := perClient * pgbenchClients
	return workload{
		name:    fmt.Sprintf("%s, %d transactions", name, total),
		archive: "pgbench.tar",
		setUp:   startPostgreSQL,
		line: fmt.Sprintf("/opt/postgresql/bin/pgbench --host 127.0.0.1 --builtin %s --client %d --jobs %d --transactions %d postgres",
			builtin, pgbenchClients, workCPUs, perClient),
		want:   fmt.Sprintf("actually processed: %[1]d/%[1]d", total),
		copies: 1,
		turns:  projectTurns,
	}
}

func pgbenchReadWorkload(r *run) workload {
	return pgbench("pgbench, read-only", "select-only", r.scaled(5000))
}

// pgbenchWorkload checks that the accounts and the branches have the same total, since each transaction adds its amount to both.
func pgbenchWorkload(r *run) workload {
	const isBalanced = "select (select sum(abalance) from pgbench_accounts) = (select sum(bbalance) from pgbench_branches)"
	w := pgbench("pgbench", "tpcb-like", r.scaled(500))
	w.check = fmt.Sprintf(`[ "$(/opt/postgresql/bin/psql --no-align --tuples-only --command '%s' postgres)" = t ]`, isBalanced)
	return w
}
