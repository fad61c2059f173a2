package mount_test

import (
	"testing"

	"clawbridge/integration/need"
)

func TestPrograms(t *testing.T) {
	t.Parallel()
	// Each script runs in the mount; its check then says the same there and in the sandbox.
	for program, test := range map[string]struct{ script, check string }{
		"git": {
			`git init -q -b main $OUTSIDE/origin; (cd $OUTSIDE/origin; mkdir d; for i in $(seq 60); do seq $((i*300)) >d/$i; done; git add .; git commit -qm one)
			git clone -q --no-local $OUTSIDE/origin repo; cd repo; git checkout -qb topic; git mv d e; echo more >>e/1; git commit -qam two; git gc -q --prune=now; git checkout -q main`,
			"cd repo; git fsck --full --strict; git status -s; git log --all --stat"},
		"go": {
			`printf 'module m\n' >go.mod; printf 'package main\nfunc main() { println("built") }\n' >main.go; go build -buildvcs=false -o m .`,
			"./m"},
		"sqlite3": {
			`for mode in delete wal; do sqlite3 $mode.db "pragma journal_mode=$mode; pragma mmap_size=99999999; create table t(a, b);
				insert into t select value, randomblob(500) from generate_series(1, 3000); create index i on t(b); delete from t where a % 3 = 0; vacuum"; done`,
			`for mode in delete wal; do sqlite3 $mode.db 'pragma integrity_check; select sum(a) from t'; done`},
		"fio": {
			`for engine in psync mmap; do fio --name=$engine --ioengine=$engine --rw=randwrite --bsrange=4k-96k --size=8m --verify=crc32c --verify_fatal=1 --verify_state_save=0; done`,
			"cksum psync* mmap*"},
		"rsync": {
			`mkdir -p $OUTSIDE/t/locked; (cd $OUTSIDE/t; seq 9 >locked/f; ln locked/f twin; ln -s twin link; truncate -s 1M sparse; chmod -R a-w locked; chown -hR 12:34 . 2>/dev/null || true)
			cp -a $OUTSIDE/t cp; rsync -aHS $OUTSIDE/t/ rsync; rsync -a --inplace -I cp/ rsync; mkdir tar; tar -C $OUTSIDE/t -c . | tar -C tar -xp; chmod -R u+w . $OUTSIDE/t`,
			"find cp rsync tar -type f -printf '%p %m %n %s %Ts\\n' | sort; cat */link"},
		"flock": {
			`touch lock; flock lock sh -c '! flock -n lock true'; flock -n lock true`,
			"ls"},
	} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			need.Program(t, program)
			r := newRig(t, distant)
			r.sh(test.script)
			r.equal(r.sh(test.check), r.run(test.check))
		})
	}
}
