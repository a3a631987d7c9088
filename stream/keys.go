package stream

// keys is the table of the keys at work in a keyed pool, with the jobs that are parked behind each.
type keys[T any] struct {
	busy   map[uint64]*deque[job[T]] // an entry is nil until something is parked
	parked int
}

// claim gives the job its key, or parks it and reports false.
func (k *keys[T]) claim(j *job[T]) bool {
	behind, busy := k.busy[j.key]
	if !busy {
		k.busy[j.key] = nil
		return true
	}
	if behind == nil {
		behind = new(deque[job[T]])
		k.busy[j.key] = behind
	}
	behind.push(*j)
	k.parked++
	return false
}

// handOn moves the key's next job, which keeps the key, to due. With none parked it frees the key.
func (k *keys[T]) handOn(key uint64, due *deque[job[T]]) {
	if k.parked == 0 || k.busy[key].length() == 0 {
		delete(k.busy, key)
		return
	}
	k.parked--
	due.push(k.busy[key].pop())
}

// unpark removes the parked jobs that are not wanted, and returns them.
func (k *keys[T]) unpark(wanted func(*job[T]) bool) (vain []job[T]) {
	for _, behind := range k.busy {
		for range behind.length() {
			if j := behind.pop(); wanted(&j) {
				behind.push(j)
			} else {
				vain = append(vain, j)
			}
		}
	}
	k.parked -= len(vain)
	return vain
}
