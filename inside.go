package silo

import (
	"github.com/silo/silo/internal/checkpoint"
	"github.com/silo/silo/internal/inside"
)

func init() {
	inside.Of = func(store any) inside.Parts {
		s := store.(*Store)
		return inside.Parts{
			Dir: s.dir, Source: s.source, DelayLevels: s.options.DelayLevels, MaxBodyBytes: s.options.MaxBodyBytes, WriteError: s.dispatcher.Err,
			Delivered: func() checkpoint.Delivered { return s.state().Delivered },
		}
	}
}
