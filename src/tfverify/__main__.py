from tfverify.cli.main import main

raise SystemExit(main())
