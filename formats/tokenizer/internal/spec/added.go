package spec

import "fmt"

// Adder adds tokens to a spec by the reference's rule: a token keeps the id that it has, whatever
// its ID field says, and a new one takes the id after all others.
type Adder struct {
	spec  *Spec
	index map[string]int
	next  int32
}

// Adder returns an adder for the spec's present added tokens.
func (s *Spec) Adder() *Adder {
	a := &Adder{spec: s, index: make(map[string]int, len(s.Added)), next: int32(s.Model.Vocab.Count())}
	for i, t := range s.Added {
		a.index[t.Content], a.next = i, max(a.next, t.ID+1)
	}
	return a
}

// Find returns the added token with this content.
func (a *Adder) Find(content string) (AddedToken, bool) {
	i, ok := a.index[content]
	if !ok {
		return AddedToken{ID: -1}, false
	}
	return a.spec.Added[i], true
}

// Add adds t, or gives its flags to the token with its content. It reports whether t took a new id.
func (a *Adder) Add(t AddedToken) (fresh bool, err error) {
	if t.Content == "" {
		return false, nil
	}
	if i, ok := a.index[t.Content]; ok {
		t.ID, t.Special = a.spec.Added[i].ID, t.Special || a.spec.Added[i].Special
		a.spec.Added[i] = t
		return false, nil
	}
	if t.ID = a.spec.Model.Vocab.ID(t.Content); t.ID < 0 {
		if other, taken := a.spec.Model.Vocab.Token(a.next); taken {
			return false, fmt.Errorf("added token %q would share id %d with %q, because the vocabulary's ids have gaps; close them",
				t.Content, a.next, other)
		}
		t.ID, fresh = a.next, true
		a.next++
	}
	a.index[t.Content] = len(a.spec.Added)
	a.spec.Added = append(a.spec.Added, t)
	return fresh, nil
}
