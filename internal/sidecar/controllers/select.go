package controllers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The words that stand for several controllers.
const (
	defaultSet  = "default"
	workloadSet = "workloads"
	// clusterSet stands for all controllers. As an entry's Set, it keeps that out of wildcard.
	clusterSet = "cluster"
	wildcard   = "*"
)

// Select resolves a --controllers list. As in kube-controller-manager, "-name"
// wins wherever it stands. A list that adds nothing starts from the defaults.
func Select(words []string) ([]Controller, error) {
	var add, remove []string
	for _, word := range words {
		name, removes := strings.CutPrefix(strings.TrimSpace(word), "-")
		switch {
		case name == "" && !removes:
		case !slices.ContainsFunc(table, func(c Controller) bool { return name != "" && c.answersTo(name) }):
			return nil, fmt.Errorf("unknown controller %q: choose from %s", word, strings.Join(Words(), ", "))
		case removes:
			remove = append(remove, name)
		default:
			add = append(add, name)
		}
	}
	if add == nil {
		add = []string{defaultSet}
	}
	selected := slices.DeleteFunc(slices.Clone(table), func(c Controller) bool {
		return !slices.ContainsFunc(add, c.answersTo) || slices.ContainsFunc(remove, c.answersTo)
	})
	if len(selected) == 0 {
		return nil, errors.New("the list of controllers leaves none to run: remove fewer, or add one")
	}
	return selected, nil
}

// Words returns what a list may hold, without the long forms of the names.
func Words() []string {
	return append([]string{defaultSet, workloadSet, wildcard, clusterSet}, Names(table)...)
}

// Names returns the controllers' names.
func Names(controllers []Controller) []string {
	names := make([]string, len(controllers))
	for i, c := range controllers {
		names[i] = c.Name
	}
	return names
}

func (c Controller) answersTo(word string) bool {
	return word == clusterSet || word == wildcard && c.Set != clusterSet || word == c.Set || word == c.Name || word == c.FullName
}
