package console

func showOverview(r *request) error {
	return r.show("overview.html", "Overview", r.core.Health())
}
